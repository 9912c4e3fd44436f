# Turns the page and the API's description into C strings. Each joins the files given, in order.
function(embed symbol)
  set(bytes "")
  foreach(name ${ARGN})
    set(asset ${CMAKE_CURRENT_LIST_DIR}/${name})
    file(READ ${asset} more HEX)
    string(APPEND bytes ${more})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${asset})
  endforeach()
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  set(source ${CMAKE_CURRENT_BINARY_DIR}/assets/${symbol}.c)
  file(CONFIGURE OUTPUT ${source} CONTENT "const unsigned char @symbol@[] = {@bytes@0};\n")
  set(asset_sources ${asset_sources} ${source} PARENT_SCOPE)
endfunction()

embed(openapi_json openapi.json)
embed(page_html page/page.html)
embed(page_css page/page.css)
# They become one module, and so share their names. The last one starts it.
embed(page_js page/text.js page/elements.js page/turns.js page/timeline.js page/tables.js
      page/token.js page/actions.js page/own_jobs.js page/keep_free.js page/panels.js page/poll.js)
