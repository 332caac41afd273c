class: recbole_mindsim.model.stock:NewsSINE

# RecBole's own settings and defaults.
prototype_size: 50
interest_size: 3
tau_ratio: 0.1
