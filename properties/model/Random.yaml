class: recbole_mindsim.model.controls:NewsRandom
