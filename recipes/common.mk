# Shared by the recipes. make does not support paths that contain spaces.

VCTOOL ?= vctool
PYTHON ?= python3

.DELETE_ON_ERROR:

# $(call list_directory,DIRECTORY) gives DIRECTORY and its files. Its mtime changes when a file is added or removed.
list_directory = $(1) $(wildcard $(1)/*)

# $(call store_value,FILE,TEXT) gives FILE, rewritten only when TEXT changes, so that a rule can depend on a variable.
store_value = $(shell mkdir -p $(dir $(1)); echo '$(2)' | cmp -s - $(1) || echo '$(2)' > $(1))$(1)
