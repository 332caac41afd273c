# Our models' rows of the CAUM slides' table, with the settings of CAUM's authors for all, scored on dev.
#   recbole-mindsim benchmark --config_files=caum-paper --dataset=FOLDER_WITH_MINDlarge_TRAIN_AND_DEV
models: [GRU, NAML, NPA, NRMS, LSTUR, CAUM]
earlier_clicks: false
news_encoder: own
MAX_ITEM_LIST_LENGTH: 50
embedding_size: 400
n_heads: 20
pooling_sizes: [400, 256]
dropout: 0.2
negatives: 4
learning_rate: 0.00005
train_batch_size: 64
epochs: 10
stopping_step: 1
