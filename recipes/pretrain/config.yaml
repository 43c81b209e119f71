# The settings of the released weights. config.py documents each key.
seed: 0
corpora:
  libritts-r: {directory: LibriTTS-R, group_by: file, bit_rate: 56000, quality: 1, decoder_weight: 1.5}
  librispeech-dev: {directory: LibriSpeech/dev-clean, group_by: directory, bit_rate: 40000, quality: 0, max_group_seconds: 150}
  librispeech-test: {directory: LibriSpeech/test-clean, group_by: directory, bit_rate: 40000, quality: 0, max_group_seconds: 150}
  librispeech-mini: {directory: LibriSpeech/train-clean-5, group_by: directory, bit_rate: 40000, quality: 0, max_group_seconds: 200}
  librispeech-clips: {directory: LibriSpeech/train-clean-100, group_by: file, bit_rate: 40000, quality: 0}
  librispeech-other: {directory: LibriSpeech/test-other, group_by: directory, bit_rate: 32000, quality: -1, decoder_weight: 0.3}
  fleurs: {directory: FLEURS, group_by: file, bit_rate: 32000, quality: -1, decoder_weight: 0.4}
  speechocean: {directory: speechocean762/WAVE, group_by: directory, bit_rate: 28000, quality: -1, max_group_seconds: 30, encoder_weight: 0.6, decoder_weight: 0.25}
# LibriSpeech speakers: eight for development, and four that are reserved.
excluded_speakers: ["121", "1089", "4077", "8555", "237", "672", "5105", "6829", "1188", "1221", "1995", "2830"]
speeds: [14]
teacher: {repository: openai/whisper-base, layers: [3, 4, 5], loss_batch_size: 2, projection_window_count: 96}
encoder: {width: 192, hidden_width: 512, dilations: [1, 1, 2, 4, 1, 2]}
decoder: {width: 192, hidden_width: 512, dilations: [1, 1, 2, 4, 1]}
discriminators: {width: 32, spectrogram_fft_sizes: [512], periods: [2]}
max_bank_size: 3072
speaker_key_count: 96
losses: {spectral: 15, teacher: 7, feature_matching: 2}
stages:
  encoder: {step_count: 9400, batch_size: 8, frame_count: 256, learning_rate: 0.003}
  spectral: {step_count: 400, batch_size: 4, frame_count: 128, learning_rate: 0.002}
  adversarial: {step_count: 6900, batch_size: 4, frame_count: 128, learning_rate: 0.0006}
is_compiled: true
checkpoint_interval: 200
