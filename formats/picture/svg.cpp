#include "formats/picture/svg.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "formats/picture/label.h"
#include "plait/model.h"

namespace plait::picture {
namespace {

constexpr double kFontSize = 11, kColumnWidth = 0.61 * kFontSize, kLineHeight = 14;
constexpr double kPadding = 8, kArrowhead = 6;
constexpr size_t kCardColumns = 45, kRemarkColumns = 120;
constexpr std::string_view kTitleStyle = R"( font-weight="bold")";
constexpr std::string_view kNoteStyle = R"( fill="#59636e")";
constexpr std::string_view kLineColour = "#7d8590";

// SVG elements that fill a rectangle whose top left corner is the origin.
struct Drawing {
  double width = 0, height = 0;
  std::string svg;

  void add(const Drawing& part, Point corner) {
    svg += fmt::format("<g transform=\"translate({:.1f} {:.1f})\">\n{}</g>\n", corner.x, corner.y,
                       part.svg);
    width = std::max(width, corner.x + part.width + kPadding);
    height = std::max(height, corner.y + part.height);
  }

  void add_line(std::string_view text, std::string_view style = "", size_t limit = kCardColumns) {
    const Label label(text, limit);
    height += kLineHeight;
    width = std::max(width, label.columns * kColumnWidth + 2 * kPadding);
    svg += fmt::format("<text x=\"{}\" y=\"{:.1f}\"{}>{}</text>\n", kPadding, height, style,
                       label.xml);
  }

  // Leaves a margin below what there is, and puts a rectangle behind it all.
  void enclose(std::string_view fill, std::string_view stroke, double radius) {
    height += kPadding;
    svg.insert(
        0, fmt::format(R"(<rect width="{:.1f}" height="{:.1f}" rx="{}" fill="{}" stroke="{}"/>{})",
                       width, height, radius, fill, stroke, '\n'));
  }
};

std::string fill_of(const Card& card, bool is_timed) {
  if (card.role == Card::Role::Port) return "#dff3e4";
  if (!is_timed) return card.role == Card::Role::WeightedNode ? "#dbe9fb" : "#f3f4f6";
  // From white to orange.
  const double heat = card.timing ? card.timing->heat : 0;
  return fmt::format("#ff{:02x}{:02x}", std::lround(255 - 95 * heat),
                     std::lround(255 - 175 * heat));
}

std::string arrow_path(std::vector<Point> route) {
  const Point tip = route.back();
  route.back().y -= kArrowhead;
  std::string path = fmt::format("M{:.1f} {:.1f}", route[0].x, route[0].y);
  for (size_t i = 1; i < route.size(); ++i) {
    const Point from = route[i - 1], to = route[i];
    if (from.x == to.x) {
      path += fmt::format("V{:.1f}", to.y);
    } else {
      path += fmt::format("C{0:.1f} {1:.1f} {2:.1f} {1:.1f} {2:.1f} {3:.1f}", from.x,
                          (from.y + to.y) / 2, to.x, to.y);
    }
  }
  return fmt::format(
      "<path d=\"{0}\" fill=\"none\" stroke=\"{1}\"/>"
      "<path d=\"M{2:.1f} {3:.1f}l-3 -{4}h6z\" fill=\"{1}\"/>\n",
      path, kLineColour, tip.x, tip.y, kArrowhead);
}

Drawing draw_diagram(const Diagram& diagram);

Drawing draw_card(const Card& card, bool is_timed) {
  Drawing drawing;
  drawing.add_line(card.title, kTitleStyle);
  if (card.timing) drawing.add_line(card.timing->text, kTitleStyle);
  for (const std::string& result : card.results) drawing.add_line(result);
  for (const std::string& note : card.notes) drawing.add_line(note, kNoteStyle);
  Point corner{kPadding, drawing.height + kPadding};
  for (const Diagram& body : card.bodies) {
    const Drawing inner = draw_diagram(body);
    drawing.add(inner, corner);
    corner.x += inner.width + kPadding;
  }
  drawing.enclose(fill_of(card, is_timed), kLineColour, card.role == Card::Role::Port ? 12 : 3);

  std::string tooltip;
  for (const std::string& line : card.tooltip) tooltip += escaped(line) + "\n";
  drawing.svg.insert(0, "<title>" + tooltip + "</title>\n");
  return drawing;
}

Drawing draw_diagram(const Diagram& diagram) {
  const bool is_timed = std::ranges::any_of(diagram.cards, &Card::timing);
  std::vector<Drawing> cards;
  std::vector<Box> boxes;
  for (const Card& card : diagram.cards) {
    const Drawing& drawn = cards.emplace_back(draw_card(card, is_timed));
    boxes.push_back({card.row, drawn.width, drawn.height});
  }
  const Layout layout = arrange(std::move(boxes), diagram.arrows);
  Drawing content{layout.width, layout.height};
  for (const std::vector<Point>& route : layout.routes) content.svg += arrow_path(route);
  for (size_t i = 0; i < cards.size(); ++i) content.add(cards[i], layout.boxes[i].corner);

  Drawing drawing;
  if (!diagram.caption.empty()) drawing.add_line(diagram.caption, kNoteStyle);
  for (const std::string& remark : diagram.remarks) {
    drawing.add_line(remark, kNoteStyle, kRemarkColumns);
  }
  drawing.add(content, {2 * kPadding, drawing.height + kPadding});
  drawing.enclose("white", "#d1d9e0", 0);
  return drawing;
}

}  // namespace

std::string draw(const Graph& graph, const Timings& timings) {
  const Drawing drawing = draw_diagram(diagram_of(graph, timings));
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} "
      "{1}\" "
      "font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\" font-size=\"{2}\" "
      "fill=\"#1f2328\">\n{3}</svg>\n",
      std::lround(drawing.width), std::lround(drawing.height), kFontSize, drawing.svg);
}

}  // namespace plait::picture

std::string plait::Model::to_svg() const {
  return picture::draw(*graph_);
}
