#pragma once

#define HOTGRAPH_API __attribute__((visibility("default")))
