class: recbole_mindsim.model.mindsim_baselines.sasrec:NewsSASRec

n_layers: 1
n_heads: 2
dropout: 0.2
