include ../common.mk

CORPUS ?= ../arctic/downloads
MALE ?= bdl
OTHER_MALE ?= rms
FEMALE ?= slt
OTHER_FEMALE ?= clb
SIZES ?= 1 2 3 5 10 15 22
MIXTURES ?= 1 2 4 8 16
KERNELS ?= bilinear linear-rbf dual-rbf
OUT ?= build

# Speakers are named by role: m1 and f1 are the sources, m2 and f2 the targets.
speaker_m1 = $(MALE)
speaker_m2 = $(OTHER_MALE)
speaker_f1 = $(OTHER_FEMALE)
speaker_f2 = $(FEMALE)
get_audio_directory = $(or $(wildcard $(CORPUS)/$(speaker_$(1))),$(CORPUS)/cmu_us_$(speaker_$(1))_arctic/wav)
TRAIN_IDS ?= $(or $(wildcard $(CORPUS)/train.txt),$(OUT)/arctic-1-22.txt)
TEST_IDS ?= $(or $(wildcard $(CORPUS)/test.txt),$(OUT)/arctic-101-120.txt)
INPUT_SETTINGS := $(call store_value,$(OUT)/input-settings,$(foreach role,m1 m2 f1 f2,$(call get_audio_directory,$(role))) $(TRAIN_IDS) $(TEST_IDS))

# A condition is SOURCES-TARGET-SENTENCES, and a run is CONDITION.SYSTEM.
CONDITIONS := m1-f2-3 f1-m2-3 m1-m2-3 f1-f2-3 $(SIZES:%=m1-f2-%)
RUNS := $(foreach system,$(MIXTURES:%=gmm%) $(KERNELS) default,$(CONDITIONS:%=%.$(system))) \
        $(foreach system,$(KERNELS) default,m1+m2-f2-3.$(system) m1+m2+f1-f2-3.$(system))
get_condition_field = $(word $(1),$(subst -, ,$(basename $*)))
sources = $(subst +, ,$(call get_condition_field,1))
system = $(subst .,,$(suffix $*))
PRESETS := ../../configs/gplvm-paper
settings = $(if $(filter gmm%,$(system)),-c $(PRESETS)/gmm-baseline.yaml --set gmm.mixtures=$(system:gmm%=%),\
           $(if $(filter default,$(system)),--backend gplvm --set conversion.postfilter=0,\
           -c $(PRESETS)/$(system).yaml $(if $(filter 1 2 3,$(call get_condition_field,3)),,--set gplvm.inducing_points=100)))

.SECONDARY:
.SECONDEXPANSION:

$(OUT)/results.md: $(RUNS:%=$(OUT)/runs/%.json) results.py
	$(PYTHON) results.py $(OUT) $(sort $(filter %.json,$^))
	@cat $@

$(OUT)/arctic-%.txt:
	seq -f 'arctic_a%04g' $(subst -, ,$*) > $@.part
	mv $@.part $@

$(OUT)/%.extracted: $$(call list_directory,$$(call get_audio_directory,$$*)) $(TRAIN_IDS) $(TEST_IDS) $(INPUT_SETTINGS)
	(head -n $(lastword 3 $(filter-out 1 2,$(SIZES))) $(TRAIN_IDS); echo; cat $(TEST_IDS)) | \
	    $(VCTOOL) extract $(call get_audio_directory,$*) --ids - --new-profile -o $(OUT)/features/$(speaker_$*)
	touch $@

$(OUT)/aligned/%.npz: $(foreach role,m1 m2 f1 f2,$(OUT)/$(role).extracted)
	head -n $(call get_condition_field,3) $(TRAIN_IDS) | \
	    $(VCTOOL) align $(foreach role,$(sources) $(call get_condition_field,2),$(OUT)/features/$(speaker_$(role))) --ids - -q -o $@

$(OUT)/runs/%.json: $(OUT)/aligned/$$(basename $$*).npz $(wildcard $(PRESETS)/*)
	$(VCTOOL) train $< $(strip $(settings)) -q -o $(OUT)/models/$*.npz
	$(VCTOOL) convert $(OUT)/models/$*.npz $(OUT)/features/$(speaker_$(firstword $(sources))) --ids $(TEST_IDS) -q \
	    --from $(speaker_$(firstword $(sources))) --format npz -o $(OUT)/converted/$* \
	    $(foreach role,$(wordlist 2,3,$(sources)),--reading $(speaker_$(role))=$(OUT)/features/$(speaker_$(role)))
	mkdir -p $(@D)
	$(VCTOOL) evaluate $(OUT)/converted/$* $(OUT)/features/$(speaker_$(call get_condition_field,2)) --ids $(TEST_IDS) --json > $@.part
	mv $@.part $@
