include ../common.mk

ifeq ($(and $(DEVICE),$(NATURAL)),)
$(error set both directories: make DEVICE=... NATURAL=...)
endif
FOLDS ?= 10
SYSTEMS ?= gmm-f0 gmm-f0-0th nmf-f0norm nmf-f0 nmf-f0-0th decline nmf full default
OUT ?= build

INPUT_SETTINGS := $(call store_value,$(OUT)/input-settings,$(DEVICE) $(NATURAL) $(FOLDS))
FOLD_INDICES := $(shell seq $(FOLDS))
CONFIGS := ../../configs
find_preset = $(wildcard $(CONFIGS)/electrolarynx-paper/$(1).yaml $(CONFIGS)/electrolarynx-$(1).yaml)
fold = $(subst .,,$(suffix $*))

.SECONDARY:
.SECONDEXPANSION:

$(OUT)/results.txt: $(foreach system,$(SYSTEMS),$(FOLD_INDICES:%=$(OUT)/runs/$(system).%.done)) \
                    $(call store_value,$(OUT)/systems,$(SYSTEMS))
	$(VCTOOL) evaluate $(SYSTEMS:%=$(OUT)/converted/%) $(NATURAL) --source $(DEVICE) --ids $(OUT)/ids > $@.part
	mv $@.part $@
	@cat $@

# Fold k tests every FOLDSth sentence from the kth, in sorted order.
$(OUT)/ids: $(call list_directory,$(DEVICE)) $(call list_directory,$(NATURAL)) $(INPUT_SETTINGS)
	rm -rf $(OUT)/features/device
	$(VCTOOL) extract $(DEVICE) -o $(OUT)/features/device
	$(VCTOOL) extract $(NATURAL) --new-profile -o $(OUT)/features/natural
	LC_ALL=C ls $(OUT)/features/device > $@.part
	test $$(wc -l < $@.part) -ge $(FOLDS) || { echo "fewer sentences than FOLDS" >&2; exit 1; }
	mv $@.part $@

$(OUT)/aligned/%.npz: $(OUT)/ids
	awk '(NR - 1) % $(FOLDS) + 1 != $*' $< | \
	    $(VCTOOL) align $(OUT)/features/device $(OUT)/features/natural --ids - -q -o $@

$(OUT)/runs/%.done: $(OUT)/aligned/$$(fold).npz $$(call find_preset,$$(basename $$*))
	$(VCTOOL) train $< --backend nmf-gmm $(addprefix -c ,$(word 2,$^)) -q -o $(OUT)/runs/$*.npz
	awk '(NR - 1) % $(FOLDS) + 1 == $(fold)' $(OUT)/ids | \
	    $(VCTOOL) convert $(OUT)/runs/$*.npz $(DEVICE) --ids - -q -o $(OUT)/converted/$(basename $*)
	touch $@
