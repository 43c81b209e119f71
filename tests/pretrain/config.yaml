seed: 0
corpora:
  demo: {directory: corpus, group_by: directory, bit_rate: 48000, quality: 1, max_group_seconds: 11}
excluded_speakers: [cori]
speeds: [13]
teacher: {repository: openai/whisper-tiny, layers: [1], loss_batch_size: 1, projection_window_count: 1}
encoder: {width: 64, hidden_width: 512, dilations: [1, 2]}
decoder: {width: 64, hidden_width: 512, dilations: [2]}
discriminators: {width: 4, spectrogram_fft_sizes: [128], periods: [2]}
max_bank_size: 128
speaker_key_count: 64
losses: {spectral: 15, teacher: 10, feature_matching: 2}
stages:
  encoder: {step_count: 4, batch_size: 4, frame_count: 64, learning_rate: 0.1}
  spectral: {step_count: 2, batch_size: 2, frame_count: 48, learning_rate: 0.1}
  adversarial: {step_count: 4, batch_size: 2, frame_count: 48, learning_rate: 0.1}
is_compiled: false
checkpoint_interval: 2
