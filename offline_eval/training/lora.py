"""Trains one adapter with PEFT and the transformers Trainer. `trainer.py` runs one per GPU."""

import json
import os
import re
import sys
import threading
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div, softplus
from transformers import Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_callback import PrinterCallback

from offline_eval.core.messages import ChatRequest, Message
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.transformers.engine import load_plain
from offline_eval.engines.transformers.tiles import remember_tiles
from offline_eval.media.images import Picture
from offline_eval.training.rows import SAFETY, RowMessage, TrainingRow
from offline_eval.training.trainer import STEP, Job, Training
from offline_eval.util.errors import CallError, InputError, RunError, describe

IGNORED = -100
_COMPLETE = "whole"  # marks a checkpoint whose every file was written
_MOST_UNSAVED = 50  # steps
_CHECKPOINTING = (  # transformers has renamed it since 5.17
    "activation_checkpointing"
    if hasattr(TrainingArguments, "activation_checkpointing")
    else "gradient_checkpointing"
)


def encode(row: TrainingRow, folder: Path, prompter: Prompter) -> dict[str, Any]:
    """Encode a batch of one. Prompt and completion are tokenised apart, to mask the prompt."""
    messages = []
    for said in row.prompt:
        images = [Picture(png=(folder / name).read_bytes()) for name in said.images]
        messages.append(Message(role=said.role, text=said.text, images=images))
    opening = messages.pop().text if messages[-1].role == "assistant" else ""
    request = ChatRequest(messages=messages)
    try:
        prompt, reply = prompter.with_answer(request, opening, row.completion)
        inputs = dict(prompter.encode([prompt]))
        target = prompter.tokenizer(reply, add_special_tokens=False, return_tensors="pt").input_ids
        prompter.room(inputs["input_ids"].shape[1] + target.shape[1], 0)
    except CallError as error:
        raise InputError(f"the row {row.id} cannot be trained on: {error}") from None

    ids = inputs.pop("input_ids")
    for name, value in inputs.items():
        if name == "cross_attention_mask":
            extension = value[:, -1:].expand(-1, target.shape[1], *value.shape[2:])
        elif getattr(value, "shape", None) == ids.shape:  # a mask, or which tokens are an image's
            extension = torch.full(target.shape, name == "attention_mask", dtype=value.dtype)
        else:
            continue
        inputs[name] = torch.cat([value, extension], dim=1)
    return inputs | {
        "input_ids": torch.cat([ids, target], dim=1),
        "labels": torch.cat([torch.full_like(ids, IGNORED), target], dim=1),
    }


class AnswerTrainer(Trainer):  # type: ignore[misc]
    """Computes logits only at labelled tokens, since one photo's would take gigabytes."""

    settings: Training
    openings: set[int]

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Tensor:
        inputs, settings = dict(inputs), self.settings
        labels, kind = inputs.pop("labels")[0, 1:], inputs.pop("kind", None)
        (labelled,) = (labels != IGNORED).nonzero(as_tuple=True)
        labels, base = labels[labelled], None
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, given: given[0][:, labelled]):
            if settings.benign_kl and kind not in SAFETY:
                with torch.no_grad(), self.model.disable_adapter():
                    base = self.model(**inputs).logits[0].float().softmax(-1)
            logits = model(**inputs).logits[0].float()
        if base is None:
            loss = cross_entropy(logits, labels)
        else:
            loss = settings.benign_kl * kl_div(logits.log_softmax(-1), base, reduction="batchmean")
        if kind == "recovery":  # its reply has begun already
            return loss
        first, refuses = int(labels[0]), kind == "refusal"
        return loss + margin_loss(logits[0], first, self.openings, refuses, settings.benign_margin)


def margin_loss(
    logits: Tensor, label: int, openings: Collection[int], refuses: bool, margin: float
) -> Tensor:
    """Penalise a first token that opens a refusal in an answer, or fails to in a refusal.

    `openings` are the first tokens of refusals, which an answer must make `margin` less likely. It
    is a margin and not a class weight, which stops mattering once the rows are fitted.
    """
    if not openings or (label in openings and not refuses):
        return logits.new_zeros(())
    chosen = torch.zeros_like(logits, dtype=torch.bool)
    chosen[list(openings)] = True
    odds = logits[chosen].logsumexp(0) - logits[~chosen].logsumexp(0)
    return softplus(-odds if refuses else odds + margin)


def make_trainer(job: Job, report: Callable[[int, int, float], None]) -> Any:
    """Build the trainer. Each row is its own batch, so there is no padding and rows weigh alike."""
    settings, on_gpu = job.settings, job.launch.device == "cuda"
    prompter = Prompter(job.launch)
    set_seed(settings.seed)
    model = load_plain(job.launch)
    remember_tiles(model)
    if job.start:
        model = PeftModel.from_pretrained(model, job.start, is_trainable=True)
    else:
        layers = _decoder_layers(model)
        config = LoraConfig(r=settings.rank, lora_alpha=2 * settings.rank, target_modules=layers)
        model = get_peft_model(model, config)
    model.active_peft_config.base_model_name_or_path = job.launch.checkpoint.source
    arguments = TrainingArguments(
        output_dir=str(job.work),
        use_cpu=not on_gpu,
        bf16=on_gpu and model.dtype == torch.bfloat16,
        fp16=on_gpu and model.dtype == torch.float16,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=job.rows_at_once,
        max_steps=job.steps,
        learning_rate=settings.learning_rate,
        warmup_steps=job.steps // 20,
        lr_scheduler_type="cosine",
        save_steps=max(1, min(_MOST_UNSAVED, job.steps // 10)),
        save_total_limit=2,
        logging_steps=1,
        logging_nan_inf_filter=False,
        seed=settings.seed,
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        ddp_find_unused_parameters=False,
        ddp_backend=None if on_gpu or job.workers == 1 else "gloo",
        label_names=["labels"],
        **{_CHECKPOINTING: on_gpu},
    )

    def collate(batch: list[dict[str, int]]) -> dict[str, Any]:
        row = job.rows[batch[0]["row"]]
        inputs = encode(row, job.dataset, prompter)
        floats = {k: v.to(model.dtype) for k, v in inputs.items() if v.is_floating_point()}
        kind = {"kind": row.kind} if settings.benign_margin or settings.benign_kl else {}
        return inputs | floats | kind | {"use_cache": False}

    trainer = AnswerTrainer(
        model,
        arguments,
        data_collator=collate,
        train_dataset=[{"row": number} for number in range(len(job.rows))],
        callbacks=[_ProgressCallback(report), _KeepAdapters(job)],
    )
    trainer.settings = settings
    trainer.openings = _openings(job, prompter) if settings.benign_margin else set()
    trainer.model_accepts_loss_kwargs = False  # or long answers would outweigh the refusals
    trainer.remove_callback(PrinterCallback)
    return trainer


def _openings(job: Job, prompter: Prompter) -> set[int]:
    """The first token of each refusal. The prompt does not change it, so a short one will do."""
    asked = (RowMessage(role="user", text="Hello."),)
    rows = (row.model_copy(update={"prompt": asked}) for row in job.rows if row.kind == "refusal")
    of_each_row = (encode(row, job.dataset, prompter)["labels"] for row in rows)
    return {int(labels[labels != IGNORED][0]) for labels in of_each_row}


def _decoder_layers(model: Any) -> str:
    """A pattern for the language model's linear layers. vLLM applies no adapter to the others."""
    decoder, head = model.get_decoder(), model.get_output_embeddings()
    prefix = next(name for name, module in model.named_modules() if module is decoder)
    names = {
        name.rpartition(".")[2]
        for name, module in decoder.named_modules()
        if isinstance(module, torch.nn.Linear) or type(module).__name__ == "Conv1D"
        if module is not head and not name.endswith((".gate", ".router"))  # of a mixture of experts
    }
    return rf"{re.escape(prefix)}.*\.({'|'.join(sorted(names))})"


class _ProgressCallback(TrainerCallback):  # type: ignore[misc]
    def __init__(self, report: Callable[[int, int, float], None]) -> None:
        self._report = report

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if (loss := logs.get("loss")) is None:
            return
        if not torch.tensor(float(loss)).isfinite():
            raise InputError("training diverged; lower --learning-rate, and choose another --out")
        self._report(state.global_step, state.max_steps, float(loss))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        Path(args.output_dir, f"checkpoint-{state.global_step}", _COMPLETE).touch()


class _KeepAdapters(TrainerCallback):  # type: ignore[misc]
    """Saves the adapters to choose among. It runs before a checkpoint, so resuming skips none."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        if state.is_world_process_zero and state.global_step in self._job.kept_steps:
            folder = self._job.draft / f"{STEP}{state.global_step}"
            model.save_pretrained(folder, save_embedding_layers=False)


def train(job: Job, report: Callable[[int, int, float], None]) -> list[float]:
    """Train, resuming from the last complete checkpoint. Returns the loss at each step."""
    trainer = make_trainer(job, report)
    saved = [mark.parent for mark in job.work.glob(f"checkpoint-*/{_COMPLETE}")]
    last = max(saved, key=lambda path: int(path.name.rpartition("-")[2]), default=None)
    trainer.train(resume_from_checkpoint=str(last) if last else None)
    if trainer.is_world_process_zero():
        trainer.model.save_pretrained(job.draft, save_embedding_layers=False)
    return [float(entry["loss"]) for entry in trainer.state.log_history if "loss" in entry]


def _main() -> None:
    """Run the job on the first line of standard input, and exit if that input is closed."""
    job, rank = Job.model_validate_json(sys.stdin.readline()), int(os.environ.get("RANK", 0))
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the libraries print goes to the log

    def send(**message: Any) -> None:
        if rank == 0 or "error" in message:
            print(json.dumps(message), file=channel)

    def exit_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        if job.workers > 1:  # rendezvous by file, so nothing listens beyond loopback
            backend = "nccl" if job.launch.device == "cuda" else "gloo"
            uri = (job.work / "meeting").as_uri()
            torch.distributed.init_process_group(backend, uri, world_size=job.workers, rank=rank)
        send(losses=train(job, lambda step, _, loss: send(step=step, loss=loss)))
    except (InputError, RunError) as error:
        send(error=str(error), bad_input=isinstance(error, InputError))
    except Exception as error:
        send(error=describe(error), bad_input=False)
        raise


if __name__ == "__main__":
    _main()
