# The CAUM slides' table, with the settings of CAUM's authors for all, scored on dev.
#   recbole-mindsim benchmark --config_files=caum-paper --dataset=FOLDER_WITH_MINDlarge_TRAIN_AND_DEV
# They train on all of train. We hold its last day out; --valid_start=2019-11-14T23:00 leaves out only an hour.
# DKN and KRED also need --triples, which MIND does not ship.
models: [GRU, NAML, NPA, NRMS, LSTUR, KRED, DKN, HiFiArk, FIM, GNewsRec, CAUM]
earlier_clicks: false
news_encoder: own
MAX_ITEM_LIST_LENGTH: 50
embedding_size: 400
n_heads: 20
entity_attention: [4, 40]
pooling_sizes: [400, 256]
dropout: 0.2
inner_dropout: 0.2
negatives: 4
learning_rate: 0.00005
train_batch_size: 64
epochs: 5
stopping_step: ~
