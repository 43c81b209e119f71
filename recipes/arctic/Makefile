include ../common.mk

SOURCE ?= bdl
TARGET ?= slt
SENTENCES ?= 81
URL ?= http://festvox.org/cmu_arctic/packed
DOWNLOADS ?= downloads
OUT ?= build/$(SOURCE)-$(TARGET)

# A local copy has one directory for each speaker, named either as in the archives or after the speaker.
get_audio_directory = $(if $(CORPUS),$(or $(wildcard $(CORPUS)/cmu_us_$(1)_arctic/wav),$(CORPUS)/$(1)),$(DOWNLOADS)/cmu_us_$(1)_arctic/wav)
SOURCE_AUDIO := $(call get_audio_directory,$(SOURCE))
TARGET_AUDIO := $(call get_audio_directory,$(TARGET))
TRAIN_IDS := $(OUT)/train.txt
TEST_IDS := $(OUT)/test.txt

TEST_RANGE ?= 101 120

all: $(OUT)/scores.txt

include ../stages.mk

$(TRAIN_IDS): $(call store_value,$(OUT)/ranges,$(SENTENCES) $(TEST_RANGE)) $(TEST_IDS)
	seq -f 'arctic_a%04g' 1 593 | grep -vxFf $(TEST_IDS) | head -n $(SENTENCES) > $@.part
	mv $@.part $@

$(TEST_IDS): $(OUT)/ranges
	seq -f 'arctic_a%04g' $(TEST_RANGE) > $@.part
	mv $@.part $@

$(DOWNLOADS)/cmu_us_%_arctic/wav:
	rm -rf $(DOWNLOADS)/$*.part
	mkdir -p $(DOWNLOADS)/$*.part
	curl --fail --location --silent --show-error -o $(DOWNLOADS)/$*.part/archive $(URL)/cmu_us_$*_arctic.tar.bz2
	tar -xjf $(DOWNLOADS)/$*.part/archive -C $(DOWNLOADS)/$*.part
	mv $(DOWNLOADS)/$*.part/cmu_us_$*_arctic $(DOWNLOADS)
	rm -r $(DOWNLOADS)/$*.part
