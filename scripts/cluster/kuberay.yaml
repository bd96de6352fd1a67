# A Ray cluster for KubeRay 1.6 or later, with token authentication. This file has never been run.
#
# Build an image that has offline-eval[vllm] and ray[default], and make the two claims. Then:
#
#   kubectl apply -f scripts/cluster/kuberay.yaml
#   kubectl exec -it HEAD_POD -- offline-eval sweep /runs/sweep.toml --out /runs/first \
#       --ray-address auto --models-dir /models --offline
#
# Put an empty ray_bootstrap_config.yaml, holding {}, in the image's home folder, or Ray asks cloud
# metadata addresses who hosts it.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: offline-eval
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # no model runs beside the driver
    template:
      spec:
        containers:
          - name: head
            image: offline-eval:0.1.0
            env: &offline
              - { name: RAY_USAGE_STATS_ENABLED, value: "0" }
              - { name: HF_HUB_OFFLINE, value: "1" }
            resources:
              limits: { cpu: "8", memory: 32Gi }
            volumeMounts:
              - &models { name: models, mountPath: /models, readOnly: true }
              - { name: runs, mountPath: /runs }
        volumes:
          - &weights
            name: models # what `offline-eval models pull` wrote
            persistentVolumeClaim: { claimName: offline-eval-models, readOnly: true }
          - name: runs # a block volume, which only the head mounts
            persistentVolumeClaim: { claimName: offline-eval-runs }
  workerGroupSpecs:
    - groupName: gpus
      replicas: 4
      minReplicas: 4
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: offline-eval:0.1.0
              env: *offline
              resources:
                limits: { cpu: "32", memory: 256Gi, nvidia.com/gpu: 8 }
              volumeMounts: [*models]
          volumes: [*weights]
