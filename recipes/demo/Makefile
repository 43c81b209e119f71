include ../common.mk

OUT ?= build
SOURCE_AUDIO ?= corpus/john
TARGET_AUDIO ?= corpus/ljspeech
TRAIN_IDS := corpus/train.txt
TEST_IDS := corpus/test.txt

all: $(OUT)/scores.txt $(OUT)/simulated-device/scores.txt

$(OUT)/simulated-device/scores.txt: $(call list_directory,$(SOURCE_AUDIO)) $(TRAIN_IDS) $(TEST_IDS) | $(OUT)/scores.txt
	$(VCTOOL) simulate $(SOURCE_AUDIO) -o $(@D)/device
	$(VCTOOL) train $(@D)/device $(SOURCE_AUDIO) --ids $(TRAIN_IDS) -o $(@D)/model.npz
	$(VCTOOL) convert $(@D)/model.npz $(@D)/device --ids $(TEST_IDS) -o $(@D)/converted
	echo "Simulated electrolarynx speech, which does not predict results on real devices. The default favours intelligibility over MCD:" > $@.part
	$(VCTOOL) evaluate $(@D)/converted $(SOURCE_AUDIO) --source $(@D)/device --ids $(TEST_IDS) >> $@.part
	mv $@.part $@
	@cat $@

include ../stages.mk
