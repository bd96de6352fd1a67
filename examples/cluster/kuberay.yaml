# A Ray cluster for KubeRay 1.6 or later, with token authentication. This file has never been run.
#
# Build an image that has offline-eval[vllm], ray[default], gcc and Python's headers, for Triton.
# The GPU nodes need an NVIDIA driver of 580 or later. Make the three claims. Then:
#
#   kubectl apply -f examples/cluster/kuberay.yaml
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
            env:
              - &no-statistics { name: RAY_USAGE_STATS_ENABLED, value: "0" }
              - &offline { name: HF_HUB_OFFLINE, value: "1" }
            resources:
              limits: { cpu: "8", memory: 32Gi }
            volumeMounts:
              - &models { name: models, mountPath: /models, readOnly: true }
              - &shared { name: shared-memory, mountPath: /dev/shm }
              - { name: runs, mountPath: /runs }
        volumes:
          - &memory # for Ray's objects and vLLM's workers; a container has only 64 MiB
            name: shared-memory
            emptyDir: { medium: Memory }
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
              env:
                - *no-statistics
                - *offline
                - { name: RAY_worker_niceness, value: "0" } # Ray's default is 15
                - { name: NVIDIA_REQUIRE_CUDA, value: "cuda>=13.0" } # or the pod does not start
                - { name: XDG_CACHE_HOME, value: /caches }
              resources:
                limits: { cpu: "32", memory: 256Gi, nvidia.com/gpu: 8 }
              volumeMounts: [*models, *shared, { name: caches, mountPath: /caches }]
          volumes:
            - *weights
            - *memory
            - name: caches # compiled kernels, which every worker writes (ReadWriteMany)
              persistentVolumeClaim: { claimName: offline-eval-caches }
