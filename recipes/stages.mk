# The five stages for one pair of speakers. The including Makefile sets SOURCE_AUDIO and TARGET_AUDIO
# (directories), TRAIN_IDS and TEST_IDS (files of utterance ids) and OUT.

TRAIN_OPTIONS ?=
SPEAKERS := $(call store_value,$(OUT)/speakers,$(SOURCE_AUDIO) $(TARGET_AUDIO))

$(OUT)/source.extracted: $(call list_directory,$(SOURCE_AUDIO)) $(TRAIN_IDS) $(SPEAKERS)
	$(VCTOOL) extract $(SOURCE_AUDIO) --ids $(TRAIN_IDS) --new-profile -o $(OUT)/features/source
	touch $@

$(OUT)/target.extracted: $(call list_directory,$(TARGET_AUDIO)) $(TRAIN_IDS) $(SPEAKERS)
	$(VCTOOL) extract $(TARGET_AUDIO) --ids $(TRAIN_IDS) --new-profile -o $(OUT)/features/target
	touch $@

$(OUT)/aligned.npz: $(OUT)/source.extracted $(OUT)/target.extracted
	$(VCTOOL) align $(OUT)/features/source $(OUT)/features/target --ids $(TRAIN_IDS) -o $@

$(OUT)/model.npz: $(OUT)/aligned.npz $(call store_value,$(OUT)/train-options,$(TRAIN_OPTIONS))
	$(VCTOOL) train $< $(TRAIN_OPTIONS) -o $@

$(OUT)/scores.txt: $(OUT)/model.npz $(TEST_IDS)
	$(VCTOOL) convert $< $(SOURCE_AUDIO) --ids $(TEST_IDS) -o $(OUT)/converted
	$(VCTOOL) evaluate $(OUT)/converted $(TARGET_AUDIO) --source $(SOURCE_AUDIO) --ids $(TEST_IDS) \
	    --model $< --report $(OUT)/report.html > $@.part
	mv $@.part $@
	@cat $@
	@echo "The converted speech is in $(abspath $(OUT))/converted. Open report.html beside it to listen."
