// Exclusive ownership of a segment, and invalidation of a cache's files.
#pragma once

namespace larder {

// Locks the segment until the daemon exits. This excludes a second daemon even if the runtime
// directory, with its lock file, was removed.
bool ClaimSegment(int segment_fd);
bool IsSegmentClaimed(int segment_fd);

// These two make clients that still map the files stop reading. They are best effort: either one
// suffices, and the files may be corrupt.
void InvalidateInstanceFile(int fd);
// Also frees the segment's unpinned pages, which idle clients would otherwise keep allocated.
void InvalidateSegment(int fd);

}  // namespace larder
