class: recbole_mindsim.model.stock:NewsFOSSIL

# RecBole's own settings and defaults.
order_len: 3
alpha: 0.6
