function(larder_add_python_test name)
  add_test(NAME ${name}
    COMMAND Python3::Interpreter -B -m pytest -p no:cacheprovider --quiet ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;LARDER_BIN_DIR=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endfunction()

larder_add_python_test(python_test --ignore=test_install.py)
larder_add_python_test(python_install_test test_install.py)
