class: recbole_mindsim.model.stock:NewsSHAN

# RecBole's own settings and defaults.
short_item_length: 2
