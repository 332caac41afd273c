class: recbole_mindsim.model.stock:NewsNPE

# RecBole's own settings and defaults.
dropout_prob: 0.3
