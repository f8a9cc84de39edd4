#pragma once

#include "draw.hpp"

void hostile_linear(Draw& draw);
void hostile_feed_forward(Draw& draw);
void hostile_moe(Draw& draw);
