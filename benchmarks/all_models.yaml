# Every bundled model in one table, which the command writes to benchmark.md:
#   recbole-mindsim benchmark --config_files=benchmarks/all_models.yaml --dataset=D
epochs: 12
learning_rate: 0.001  # CAUM's own default is tuned, and no other model's is.
models: [
  MINDSim, MINDSim+decoding=greedy, MINDSim+popularity=true,
  CAUM,
  CAUM+candidate_self_attention=false, CAUM+candidate_cnn=false, CAUM+candidate_pooling=false,
  CAUM+candidate_self_attention=false+candidate_cnn=false+candidate_pooling=false,
  FM, DeepFM, BPR, NCF, SASRec, GAUM,
  NRMS, NAML, LSTUR, NPA, GRU, DKN, KRED, HiFiArk, FIM, GNewsRec,
  GRU4Rec, NARM, STAMP, CORE, Caser, FOSSIL, FPMC, GCSAN, HGN, HRM, LightSANs, NPE, NextItNet, SHAN, SINE, SRGNN,
]
