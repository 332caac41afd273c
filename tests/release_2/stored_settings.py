"""The settings with which ``stored/`` was made. The tests ask for the same again."""

INPUTS = ("log", "plain", "text-model")
"""The folders of ``release_1/stored`` that these files were made from."""
SMALL = {"text_model": "text-model", "embedding_size": 8, "epochs": 3, "show_progress": False}
MINDSIM = {"history_epochs": 1, "gan_steps": 5, "gan_components": 1}
RUNS = {
    "ranker": ("NRMS", "log", {"context": True}),
    "ranker-popularity": ("FM", "log", {"popularity": True, "earlier_clicks": False}),
    "ranker-of-lists": ("LSTUR", "lists", {}),
    "ranker-of-clicks": ("Popularity", "plain", {}),
    "simulator": ("MINDSim", "log", MINDSIM),
    "simulator-visits": ("MINDSim", "visits", MINDSIM),
    "simulator-ranker": ("FM", "visits-clicked", {"build_simulator": True, "text_model": "none"}),
}
BENCHMARK = {"models": "FM+popularity=true,BPR", "num_seeds": 1, "trials": 2, "dataset": "log"}
TUNE = {"model": "FM", "trials": 3, "dataset": "log", "context": True}
RECBOLE = SMALL | {"data_path": ".", "popularity": True, "stopping_step": 5, "checkpoint_dir": "checkpoint"}
