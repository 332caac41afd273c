"""The settings with which ``stored/`` was made. The tests ask for the same again."""

INPUTS = ("text-model",)
"""The folders of ``release_1/stored`` that these files were made from."""
SMALL = {"text_model": "text-model", "embedding_size": 8, "epochs": 3, "show_progress": False}
MINDSIM = {"history_epochs": 1, "gan_steps": 5, "gan_components": 1}
RUNS = {
    "ranker": ("LSTUR", "lists", {"context": True}),
    "ranker-of-clicks": ("FPMC", "clicks", {}),
    "simulator": ("MINDSim", "lists", MINDSIM),
    "simulator-ranker": ("FM", "atomic", {"build_simulator": True}),
}
BENCHMARK = {"models": "FM+popularity=true", "num_seeds": 1, "trials": 2, "dataset": "lists"}
TUNE = {"model": "FM", "trials": 3, "dataset": "lists"}
RECBOLE = SMALL | {"data_path": ".", "context": True, "stopping_step": 5, "checkpoint_dir": "checkpoint"}
