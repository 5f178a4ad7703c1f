// The access word file does not outlive its daemon, so a clean stop saves the words and the clock
// in the segment. Both directions release pages as they copy, and stop if /dev/shm is full.
#pragma once

#include "daemon/eviction/access_recorder.h"
#include "daemon/index/index.h"
#include "daemon/memory/segment_file.h"

namespace larder {

// Nothing may change the index afterwards.
void SaveHistory(const SegmentFile& segment, const Index& index, const AccessRecorder& history);

// Does nothing unless the last daemon saved its history.
void RestoreHistory(const SegmentFile& segment, const Index& index, AccessRecorder& history);

}  // namespace larder
