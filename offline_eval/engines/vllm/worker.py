"""Runs inside vLLM's workers, which alone know which of an adapter's layers they apply."""

from typing import Any


class AdapterReport:
    """vLLM mixes this into its worker's class. It reads private parts of vLLM."""

    model_runner: Any

    def ignored_adapter_layers(self, adapter_id: int) -> list[str]:
        manager = self.model_runner.lora_manager._adapter_manager
        adapter = manager.get_adapter(adapter_id)
        applied = {id(manager._get_lora_layer_weights(adapter, name)) for name in manager.modules}
        return sorted(name for name, weights in adapter.loras.items() if id(weights) not in applied)
