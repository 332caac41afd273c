class: recbole_mindsim.model.controls:Popularity
