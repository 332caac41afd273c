# Table 1 of the MINDSim paper, with the settings of its appendix C. Each model takes the keys that it has.
#   recbole-mindsim benchmark --config_files=mindsim-paper --dataset=FOLDER_WITH_MINDlarge_TRAIN_AND_DEV
# The paper's text model is a fine-tuned UniLMv2-base. Set text_model and finetune_steps to come nearer to it.
models: [FM, DeepFM, BPR, NCF, SASRec, GAUM, MINDSim]
protocol: paper
valid_start: 2019-11-13   # The paper trains on 9 to 12 November.
test_start: 2019-11-14    # Its text does not say how the other three days are divided; this is our choice.
embedding_size: 64
n_layers: 3
n_heads: 2
per_model:                # The paper gives no dropout for the others.
  MINDSim: {dropout: 0.5}
  SASRec: {dropout: 0.5}
user_weight: 1
decoding: greedy
learning_rate: 0.001
train_batch_size: 128
epochs: 300
history_epochs: 300
stopping_step: 10
gan_learning_rate: 0.0001
gan_components: 1
gan_steps: 20000
