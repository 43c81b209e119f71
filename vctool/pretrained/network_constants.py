"""Sizes that the pretraining recipe and the `neural` back-end share. Changing one invalidates the weights.

This module imports nothing, because the recipe trains on machines that lack vctool's dependencies.
"""

SAMPLE_RATE = 16000
HOP = 160  # samples between frames; frame t is centred on sample t * HOP
FFT_SIZE = 512
BIN_COUNT = FFT_SIZE // 2 + 1
MEL_COUNT = 80
WINDOW_LOOKAHEAD = 128  # samples of the analysis window after the frame's centre
HEAD_DELAYS = (1, 3, 12)  # frames of lookahead of each encoder head; a stream's latency is 20 ms + 10 ms * delay
CONTENT_SIZE = 96
SPEECH_LEVEL_DB = -24.0  # mean power of active speech in the shards, relative to full scale

MIN_F0_HZ = 50.0
MAX_F0_HZ = 1100.0
PITCH_BIN_COUNT = 192
PITCH_BIN_OCTAVES = 0.025
LOWEST_PITCH_BIN_HZ = 46.0
REFERENCE_F0_HZ = 160.0  # networks take F0 as octaves above this frequency

BANK_STRIDE = 2  # frames between the keys of a bank
CONTEXT_OFFSETS = (-2, 0, 2)  # frames around a key whose acoustics make its entry
ACOUSTIC_SIZE = MEL_COUNT + 2  # log-mel spectrum, voicing probability, F0 in octaves
NEIGHBOUR_COUNT = 12
POWER_FLOOR = 1e-10  # added to a power before its logarithm
MIN_LEVEL = -20.0  # of a frame, as the natural log of power

EXCITATION_COUNT = 3  # pulses, stationary noise, and noise that is modulated by the pitch period
SUBFRAME_COUNT = 2  # filters in a frame, centred half a hop before the frame's centre and on it

TEACHER_FILE_NAME = "teacher.npz"  # in the shard directory
PROJECTION_FILE_NAME = "projection.npy"  # beside the ONNX files; it defines the space of content vectors
