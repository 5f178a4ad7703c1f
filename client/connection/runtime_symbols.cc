// GCC 16 emits calls to these two functions, which Debian 12's libstdc++ (GCC 12) lacks. Defining
// them lets liblarder use the application's C++ runtime, old or new, without loading a second one.
// Both are weak, so they cannot collide with a statically linked libstdc++.
#include <cxxabi.h>

#include <exception>
#include <string>

template void std::string::_M_replace_cold(char*, size_type, const char*, size_type, size_type);

// Called when an exception leaves a noexcept function.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the ABI's name.
extern "C" [[gnu::weak, noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}
