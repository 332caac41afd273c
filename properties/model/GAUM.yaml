class: recbole_mindsim.model.gaum:GAUM

history_encoder: positions  # Four learned weightings of the last 20 clicks, or lstm.
