import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from logs import BEHAVIORS, write
from pydantic import TypeAdapter

import recbole_mindsim
from recbole_mindsim.cli import main
from recbole_mindsim.cli.main import parse
from recbole_mindsim.studies.arguments import ConfigFiles


def flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]


@pytest.mark.usefixtures("rough_fit")
def test_train_prints_a_table_and_writes_only_its_run_folder(
    world, quick_mindsim, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    main(["--model=mindsim", f"--dataset={world}", "--output", "run", *flags(quick_mindsim)])
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    printed = capsys.readouterr().out
    assert f"{result['test']['auc']:.4f}" in printed and "synthetic" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert {path.name for path in (tmp_path / "run" / "tensorboard").iterdir()} == {"histories", "clicks"}
    assert (
        len((tmp_path / "run" / "scores.tsv").read_text().splitlines())
        == result["split"]["test"]["impressions"]
    )


def test_a_runs_config_file_repeats_it(mindsim, quick, tmp_path):
    again = recbole_mindsim.train(
        output=tmp_path,
        config_files=mindsim.path / "config.yaml",
        cache_dir=quick["cache_dir"],
        ranking_only=True,
    )
    assert again.result["test"] == mindsim.result["test"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model=MINDSimm"], 'Unknown model "MINDSimm". Did you mean "MINDSim"?'),
        (["--epoch=3"], 'Unknown setting "epoch". Did you mean "epochs"?'),
        (["--datset=x"], 'Did you mean "dataset"?'),
        (["--epochs=many"], 'epochs cannot be "many"'),
        (["--n_heads=5"], "must divide embedding_size"),
        (["--dataset=nowhere"], "nowhere does not exist"),
        (["--dataset=no-news"], "news.tsv is missing"),
        (["--dataset=broken"], "behaviors.tsv, line 4"),
        (["--config_files=nothing.yaml"], "nothing.yaml cannot be read"),
        (["--config_files=imports.yaml"], 'Unknown model "os:system"'),
        (["--text_model=no-news"], "has no model.safetensors"),
        (["--model=os:path"], "not a subclass"),
        (
            ["--model=NRMS", "--config_files=mindsim-paper", "--user_weight=2"],
            'Unknown setting "user_weight"',
        ),
        (["--models=FM,BPR"], 'Unknown setting "models"'),
        (["convert", "--simulated_users=5"], "convert adds no simulated users"),
        (["--n_layers=1000000"], "less than or equal to 64"),
        (["--model=NextItNet", "--block_num=1000000"], "less than or equal to 64"),
        (["--model=NCF", "--mlp_hidden_size=1000000000"], "less than or equal to 16384"),
        (["--gan_components=1000000000"], "less than or equal to 1024"),
        (["--simulated_users=1000000000"], "less than or equal to 2000000"),
        (["benchmark", "--num_seeds=1000000000"], "less than or equal to 1000"),
        (["tune", "--trials=1000000000"], "less than or equal to 10000"),
        (["augment", "--curve=1000000000"], "less than or equal to 2000000"),
        (["--encoding=klingon"], "such as windows-1252"),
        (["--text_model=none", "--finetune_steps=1"], "need titles"),
        (["--click_values=a"], "click_values has no effect"),
        (["trian"], 'Did you mean "train"?'),
    ],
)
def test_bad_input_gives_one_line_and_no_output(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (write(tmp_path / "no-news") / "news.tsv").unlink()
    write(tmp_path / "broken", [*BEHAVIORS, "4\tU1"])
    (tmp_path / "imports.yaml").write_text("model: os:system")
    with pytest.raises(SystemExit) as stopped:
        main([*arguments, "--output=out/run", "--cache_dir=cache"])
    assert message in stopped.value.code and "\n" not in stopped.value.code
    assert not (tmp_path / "out").exists()


def test_a_folder_with_files_is_not_overwritten_unasked(world, quick, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(recbole_mindsim.InputError, match="not empty"):
        recbole_mindsim.train("Random", world, tmp_path, **quick)
    recbole_mindsim.train("Random", world, tmp_path, overwrite=True, **quick)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("result.json", '{"format": 99}', "Upgrade recbole-mindsim"),
        ("result.json", "{", "damaged"),
        ("model.safetensors", "cut", "damaged"),
        ("config.yaml", "epochs: [", "not valid YAML"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(mindsim, quick, tmp_path, file, content, message):
    (shutil.copytree(mindsim.path, tmp_path / "run") / file).write_text(content)
    with pytest.raises(recbole_mindsim.InputError, match=message):
        recbole_mindsim.load(tmp_path / "run", cache_dir=quick["cache_dir"]).score()


def test_no_escape_code_in_a_name_reaches_the_terminal(world, quick, tmp_path, capsys):
    dataset = shutil.copytree(world, tmp_path / "a\x1b[2Jb")
    main(["--model=Random", f"--dataset={dataset}", f"--output={tmp_path}/run", *flags(quick)])
    printed = capsys.readouterr()
    assert all("a [2Jb" in text and "\x1b" not in text for text in (printed.out, printed.err))


def test_config_files_are_parted_by_commas_and_by_spaces_only_between_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my runs.yaml", "a.yaml", "b.yaml", "a,b.yaml"):
        Path(name).touch()
    for text, expected in {
        "my runs.yaml": ["my runs.yaml"],
        "a,b.yaml": ["a,b.yaml"],
        "my runs.yaml, ebnerd": ["my runs.yaml", "ebnerd"],
        "a.yaml b.yaml": ["a.yaml", "b.yaml"],
        "[no such.yaml]": ["no such.yaml"],
    }.items():
        assert TypeAdapter(ConfigFiles).validate_python(text) == tuple(map(Path, expected))


def test_a_released_setting_that_has_no_effect_warns(world, quick, tmp_path, caplog):
    recbole_mindsim.train(
        "Random", world, tmp_path, simulated_clicks="greedy", unclicked_news=3, items_file="x", **quick
    )
    assert all(
        f"{key} has no effect" in caplog.text for key in ("simulated_clicks", "unclicked_news", "items_file")
    )


def test_flags_may_be_typed_either_way():
    assert parse(["convert", "--a=1=2", "--b-c", "-3", "--d", "--e=~"]) == (
        "convert",
        {"a": "1=2", "b_c": "-3", "d": "true", "e": None},
    )


def test_help_and_the_import_load_neither_torch_nor_recbole():
    script = (
        "import sys; from recbole_mindsim.cli import main; main(['--model=MINDSim', '--help']);"
        "assert not {'torch', 'recbole'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "gan_steps" in done.stdout


def test_convert_loads_neither_torch_nor_matplotlib(world, tmp_path):
    script = (
        "import sys; from recbole_mindsim.cli import main; main(sys.argv[1:]);"
        "assert not {'torch', 'matplotlib'} & sys.modules.keys()"
    )
    arguments = ["convert", f"--dataset={world}", f"--output={tmp_path / 'atomic'}"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
