include ../common.mk

CORPUS ?= ../demo/corpus/john
VOICES ?= ../demo/corpus/cori ../demo/corpus/ljspeech
OUT ?= build
# If set, each copy is a Kaldi data directory whose ids start with $(ID_PREFIX)NAME-, so that the copies can be merged.
ID_PREFIX ?=
VOICE_DIRECTORIES := $(VOICES:/=)
NAMES := $(notdir $(VOICE_DIRECTORIES))
get_voice_directory = $(filter %/$(1) $(1),$(VOICE_DIRECTORIES))

.PHONY: all $(NAMES)
all: $(NAMES)

# convert itself skips up-to-date outputs, which also works for a corpus that is nested or listed in wav.scp.
$(NAMES): %: $(OUT)/models/%.npz
	$(VCTOOL) convert $< $(CORPUS) -o $(OUT)/$@ $(if $(ID_PREFIX),--id-prefix $(ID_PREFIX)$@-) $(CONVERT_OPTIONS)

.SECONDEXPANSION:
$(OUT)/models/%.npz: $$(call list_directory,$$(call get_voice_directory,$$*))
	$(VCTOOL) train $< -o $@ $(TRAIN_OPTIONS)
