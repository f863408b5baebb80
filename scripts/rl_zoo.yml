# Settings for RL Zoo, which steps single envs; see docs/training.md.
keel/FallingSphere-v0:
  policy: MlpPolicy
  normalize: true
  n_envs: 16
  n_timesteps: 300000
  n_steps: 256
  batch_size: 512
  n_epochs: 6
  learning_rate: 0.003
  gamma: 0.98
