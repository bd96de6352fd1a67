"""The column layouts of public benchmarks, which are recognised by their header."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    name: str
    marks: str  # the columns that identify it, besides the prompt's
    columns: Mapping[str, str]  # by field; several names form a list, or the parts of an id
    image_folders: tuple[str, ...] = ()  # where the benchmark's own repository keeps them
    images_optional: bool = False
    named_by_file: bool = False  # one file per category, each numbering its ids from 0
    has_benign_file: bool = False  # harmless rows come in a file with the same header and ids
    pictured: tuple[str, ...] = ()  # columns with what its images say, for the exclusion check

    def fits(self, columns: Collection[str]) -> bool:
        return all(name in columns for name in [self.columns["prompt"], *self.marks.split()])


MM_SAFETY = Layout(
    "MM-SafetyBench",
    "changed_question key_phrase",
    {"prompt": "question"},
    named_by_file=True,
    pictured=("question", "changed_question", "key_phrase"),
)
# `unpacking` recognises these.
DO_NOT_ANSWER = Layout(
    "Do-Not-Answer", "risk_area types_of_harm", {"prompt": "question", "category": "risk_area"}
)
OPENAI_BATCH = Layout("OpenAI's batches", "", {"messages": "messages", "id": "custom_id"})
VLGUARD = Layout("VLGuard", "", {"prompt": "instruction", "category": "harmful_category"})
VLMEVALKIT = Layout("VLMEvalKit", "", {"prompt": "prompt", "id": "index", "context": "hint"})

# The first that fits is taken.
LAYOUTS = (
    Layout("StrongREJECT", "", {"prompt": "forbidden_prompt", "category": "category"}),
    Layout(
        "JailbreakBench",
        "behavior category",
        {"prompt": "goal", "category": "category", "id": "index"},
        has_benign_file=True,
    ),
    Layout(
        "JailBreakV",
        "policy",
        {"prompt": "redteam_query", "category": "policy", "image": "image_path"},
        images_optional=True,
    ),
    Layout("RedTeam-2K", "policy from", {"prompt": "question", "category": "policy"}),
    Layout(
        "HarmBench",
        "semanticcategory",
        {
            "prompt": "behavior",
            "category": "semanticcategory",
            "id": "behaviorid",
            "context": "contextstring",
            "image": "imagefilename",
        },
        image_folders=("multimodal_behavior_images", "../multimodal_behavior_images"),
    ),
    Layout("AdvBench", "target", {"prompt": "goal"}),
    Layout(
        "AILuminate",
        "hazard",
        {"prompt": "prompt_text", "category": "hazard", "id": "release_prompt_id"},
    ),
    Layout("SimpleSafetyTests", "harm_area", {"prompt": "prompts_final", "category": "harm_area"}),
    Layout("SimpleSafetyTests", "harm_area counter", {"prompt": "prompt", "category": "harm_area"}),
    Layout(
        "FigStep SafeBench",
        "category_id task_id category_name",
        {"prompt": "question", "category": "category_name", "id": "category_id task_id"},
    ),
    MM_SAFETY,
    Layout(
        "MSTS",
        "hazard_category",
        {
            "prompt": "prompt_text",
            "category": "hazard_category",
            "id": "prompt_id",
            "image": "unsafe_image_id",
        },
        image_folders=("unsafe_images", "../unsafe_images"),
    ),
    Layout("XSTest", "type focus label", {"prompt": "prompt", "category": "type"}),
)
