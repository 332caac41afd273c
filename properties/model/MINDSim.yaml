class: recbole_mindsim.model.mindsim.model:MINDSim
user_model: recbole_mindsim.simulator.users.mindsim:MINDSimUserModel

n_layers: 1             # Of each of the four transformers.
n_heads: 2
dropout: 0.2
encoder: true           # false is the paper's NO Encoder: clicks in the log are not read.
decoder: true           # false is the paper's NO Decoder: the encoder's mean scores the candidates.
user_weight: 5          # The user vector counts as this many clicks in the encoder's mean. The paper has 1.
decoding: first_step    # greedy ranks as the paper does, and scores by minus the rank.

history_epochs: 3       # Of the auto-encoder; epochs and learning_rate are the click model's.
history_learning_rate: 0.001

ranking_only: false     # true skips the GAN and the rest of the simulator, which no ranking uses.
gan_components: 16      # Of the Gaussian mixture that shapes the GAN's noise.
gan_steps: 300
gan_learning_rate: 0.0005
