// Prints a fault plan under which one thread of larderd-with-faults hangs, once.
// Usage: hang-plan POINT >FILE
#include <cstdio>

#include "tests/faults/harness/fault_plan.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  larder::test::FaultPlan plan;
  plan.Arm(argv[1], larder::test::FaultPlan::kHang);
  return std::fwrite(&plan, sizeof plan, 1, stdout) == 1 ? 0 : 1;
}
