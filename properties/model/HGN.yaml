class: recbole_mindsim.model.stock:NewsHGN

# RecBole's own settings and defaults.
pooling_type: average
