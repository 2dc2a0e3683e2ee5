package main

import (
	"fmt"
	"math"
)

// drawChart draws each ratio as a bar from 1×, on a logarithmic scale, so that
// a loss points the other way.
func drawChart(bars []bar) []byte {
	const width, row, top, origin, doubling = 800, 24, 56, 300, 48
	height := top + row*len(bars) + 30
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="26" font-size="16" font-weight="bold">joblock's speed over the best peer on each store</text>
`, width, height)
	for power := -1; power <= 7; power++ {
		x := origin + power*doubling
		svg = fmt.Appendf(svg, `<path d="M%d %dV%d" stroke="#ddd"/><text x="%d" y="%d" text-anchor="middle" fill="#666">%g×</text>`+"\n",
			x, top-8, height-28, x, height-12, math.Exp2(float64(power)))
	}
	for i, b := range bars {
		y, length, colour := top+i*row, math.Log2(b.ratio)*doubling, "#2b6cb0"
		if b.ratio < 1 {
			colour = "#c05621"
		}
		if i == 0 || bars[i-1].store != b.store {
			svg = fmt.Appendf(svg, `<text x="12" y="%d" font-weight="bold">%s</text>`, y+12, b.store)
		}
		svg = fmt.Appendf(svg, `<text x="110" y="%d">%s</text><rect x="%.0f" y="%d" width="%.0f" height="16" fill="%s"/><text x="%.0f" y="%d">%.2f× %s</text>`+"\n",
			y+12, b.workload, origin+min(length, 0), y, max(math.Abs(length), 1), colour, origin+max(length, 0)+6, y+12, b.ratio, b.peer)
	}
	return append(svg, "</svg>\n"...)
}
