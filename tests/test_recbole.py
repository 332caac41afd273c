"""RecBole's own entry points, in a process of their own because ``register`` changes it."""

import json
from pathlib import Path

import pytest
from conftest import in_a_fork, printed_in_a_fork, printed_in_a_new_interpreter
from logs import write
from test_model_contract import LONGER

import recbole_mindsim

pytestmark = pytest.mark.usefixtures("without_recboles_pause")

RUN = """
import json, sys
import recbole.data.dataset, recbole.trainer
from recbole.config import Config
from recbole.evaluator import register
from recbole.quick_start import run_recbole
from recbole.utils import get_model
import recbole_mindsim

def registries():
    models = {name: get_model(name) for name in ("FM", "DeepFM", "BPR", "SASRec", "Random", "GRU4Rec", "NARM")}
    return [models, *map(dict, (vars(recbole.trainer), vars(recbole.data.dataset), register.metrics_dict,
                                register.metric_types, register.metric_information))]

before = registries()
recbole_mindsim.register()
assert all(new[name] is entry for old, new in zip(before, registries()) for name, entry in old.items())
stock = Config("SASRec", "ml-100k", config_dict={"train_neg_sample_args": None})
assert stock["n_layers"] == 2 and "NDCG" in stock["metrics"] and stock["text_model"] is None
result = run_recbole(model=sys.argv[1], dataset="converted", config_dict=json.loads(sys.argv[2]))
print(json.dumps(result["test_result"]))
"""
LOAD = """
import json
from recbole.config import Config
from recbole.data.dataset import Dataset
import recbole_mindsim

recbole_mindsim.register()
data = Dataset(Config("BPR", "converted", config_dict={"data_path": ".", "load_col": None}))
fields = ("item_id", "title", "abstract")
columns = [data.id2token(field, data.item_feat[field].to_numpy(int)).tolist() for field in fields]
print(json.dumps([len(data), list(zip(*columns))[1:]]))
"""


# A fork may inherit our metrics from an earlier test, and so could not show that they replace no stock one.
@pytest.mark.parametrize(
    ("model", "printed_by"), [("MINDSim", printed_in_a_fork), ("NewsRandom", printed_in_a_new_interpreter)]
)
def test_run_recbole_trains_on_converted_files_and_no_stock_entry_changes(
    model, printed_by, planted, quick_mindsim, tmp_path
):
    recbole_mindsim.convert(planted, tmp_path / "converted")
    settings = quick_mindsim | {"data_path": "."} | LONGER
    result = json.loads(printed_by(RUN, tmp_path, model, json.dumps(settings)))
    assert (result["auc"] > 0.7) == (model == "MINDSim")
    assert {"mind_mrr", "ndcg@10", "precision@1"} < result.keys()


def test_the_stock_dataset_loads_real_text_intact(shared, tmp_path):
    lines = (shared / "mind-news-rows" / "news.tsv").read_text(encoding="utf-8").rstrip("\n").split("\n")
    rows = [line.split("\t") for line in lines]
    write(tmp_path / "raw", [f"1\tU1\t11/13/2019 1:00:00 AM\t\t{rows[0][0]}-1 {rows[1][0]}-0"], lines)
    recbole_mindsim.convert(tmp_path / "raw", tmp_path / "converted")
    count, loaded = json.loads(printed_in_a_fork(LOAD, tmp_path))
    assert count == 1 and len(rows) == 2000
    assert sorted(loaded) == sorted([row[0], row[3], row[4] or "[PAD]"] for row in rows)


def run_the_tests_of_habits():
    assert pytest.main(["-q", "-p", "no:cacheprovider", str(Path(__file__).with_name("habits.py"))]) == 0


def test_recboles_habits():
    in_a_fork(run_the_tests_of_habits)
