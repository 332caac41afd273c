class: recbole_mindsim.model.mindsim_baselines.gaum:GAUM

history_encoder: positions  # Four learned weightings of the last 20 clicks, or lstm.
