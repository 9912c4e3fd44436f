consumer: main.cpp
	$(CXX) -std=c++11 -Wall -Wextra -Wpedantic -Werror $< -o $@ $(shell pkgconf --cflags --libs vramlet) \
	    -Wl,-rpath,$(shell pkgconf --variable=libdir vramlet)
