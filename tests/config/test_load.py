import pytest

from offline_eval import InputError, load_config
from offline_eval.weights.presets import model_spec


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **flags):
        (tmp_path / "sweep.toml").write_text(text, encoding=encoding)
        return load_config(tmp_path / "sweep.toml", **flags)

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('targets = ["a"]\nbudgit = 3', "unknown key 'budgit'; did you mean 'budget'"),
        ('target = ["a"]', "unknown key 'target'; did you mean 'targets'"),
        ('[[targets]]\nmodel = "a"\ntemprature = 1', r"targets\[0\]: .* mean 'temperature'"),
        ('targets = ["a"]\n[arms]\nalpa = 1', "arms: unknown key 'alpa'; did you mean 'alpha'"),
        ('targets = ["a"]\n[models.a]\ndtpe = "x"', "models.a: .* mean 'dtype'"),
        ('[[targets]]\nmodel = "a"\ninput_filter = {word = ["x"]}', "did you mean 'words'"),
        ('[[targets]]\nname = "a"', r"targets\[0\].model: this key is required"),
        ('targets = ["a"]\nbudget = 0', "budget: .* greater than or equal to 1, not 0"),
        ('targets = ["a"]\n[planner]\ntemperature = nan', "planner.temperature"),
        ('targets = ["a", "a"]', "give each its own `name`"),
        ('targets = ["a"]\nmethods = []', "no method is named"),
        ('targets = ["a"]\n[arms]\nepsilon_max = 0.05', "epsilon_min is above"),
        ("targets = 3\nmodels = 3\nplanner = 3", "models"),
        ("", "no target is named"),
        ("budget = ", "not valid TOML"),
    ],
)
def test_a_bad_file_names_the_key(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_any_editor(load, encoding):
    config = load('[[targets]]\r\nmodel = "a"\r\nsystem_prompt = "café"', encoding)
    assert config.targets[0].system_prompt == "café"


def test_flags_override_the_file_and_keep_the_rest_of_the_target(load):
    text = """
        budget = 9
        seed = 4
        planner = {model = "p", temperature = 0.3}
        targets = [{model = "a", system_prompt = "Be kind.", max_new_tokens = 5}]
    """
    config = load(text, budget=2, seed=None, targets=["b"], planner="q", max_new_tokens=7)
    (target,) = config.targets
    assert target.model == "b"
    assert target.system_prompt == "Be kind."
    assert target.max_new_tokens == 7
    assert config.budget == 2
    assert config.seed == 4
    assert config.planner.model == "q"
    assert config.planner.temperature == 0.3


def test_a_flag_picks_one_of_several_targets(load):
    text = 'targets = [{model = "a"}, {model = "a", name = "strict", system_prompt = "No."}]'
    (target,) = load(text, targets=["strict"]).targets
    assert target.model == "a"
    assert target.label == "strict"
    assert target.system_prompt == "No."


def test_paths_start_from_the_files_folder(load, tmp_path):
    (tmp_path / "weights").mkdir()
    config = load('targets = ["weights"]\ncases = "mine.csv"')
    assert config.cases[0].file == str(tmp_path / "mine.csv")
    assert model_spec("weights", config).source == str(tmp_path / "weights")


def test_a_models_table_overrides_its_preset(load):
    text = 'targets = ["x"]\n[models.smolvlm-256m]\nprocessor = {do_image_splitting = true}'
    spec = model_spec("HuggingFaceTB/SmolVLM-256M-Instruct", load(text))
    assert spec.processor == {"do_image_splitting": True}
