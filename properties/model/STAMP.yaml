class: recbole_mindsim.model.stock:NewsSTAMP
