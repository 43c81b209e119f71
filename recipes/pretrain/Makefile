# make CORPORA=/data/speech        packs, trains and exports; see README.md
ROOT := $(abspath ../..)
PYTHON ?= $(ROOT)/.venv/bin/python
CONFIG ?= config.yaml
CORPORA ?= $(ROOT)/downloads/pretrain
OUT ?= $(ROOT)/build/pretrain
RUN := PYTHONPATH="$(ROOT)" "$(PYTHON)" -m recipes.pretrain

.PHONY: export train pack

export: $(OUT)/exported
train: $(OUT)/trained
pack: $(OUT)/packed

$(OUT)/packed: $(CONFIG)
	$(RUN).pack "$(CONFIG)" "$(CORPORA)" "$(OUT)/shards"
	touch "$@"

$(OUT)/trained: $(OUT)/packed
	$(RUN).train "$(CONFIG)" "$(OUT)/shards" "$(OUT)/checkpoints"
	touch "$@"

$(OUT)/exported: $(OUT)/trained
	$(RUN).export "$(CONFIG)" "$(OUT)/checkpoints" "$(OUT)/weights"
	touch "$@"
