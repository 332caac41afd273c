class: recbole_mindsim.model.stock:NewsSRGNN

# RecBole's own settings and defaults.
step: 1
