#include "runtime/distributed/job.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "base/parallel.h"
#include "plait/distributed.h"
#include "plait/op/check.h"

namespace plait::distributed {
namespace {

// Ranks that fail together get this long to report it, before the first to exit ends the job.
constexpr std::chrono::seconds kTimeToReport{5};

std::string serialized(const Settings& settings) {
  std::string text;
  for (const auto& [name, value] : settings) text += name + '\0' + value + '\0';
  return text;
}

void compare(const Settings& own, int rank, const std::string& serialized_first) {
  std::map<std::string, std::string> first;
  std::istringstream stream(serialized_first);
  for (std::string name; std::getline(stream, name, '\0');) std::getline(stream, first[name], '\0');

  constexpr const char* kPattern = "the ranks disagree about {}: {} on rank 0, but {} on rank {}";
  for (const auto& [name, value] : own) {
    const auto entry = first.extract(name);
    require(entry && entry.mapped() == value, kPattern, name, entry ? entry.mapped() : "absent",
            value, rank);
  }
  for (const auto& [name, value] : first) fail(kPattern, name, value, "absent", rank);
}

}  // namespace

// What a rank brings to a rendezvous.
struct Job::Note {
  enum class Stance : int64_t { Ready, Refusing, Leaving };

  Stance stance;
  double number = 0;
  std::array<char, 112> call = {};
};

Job::Job() : communicator_([this](bool failed) { leave(failed); }) {}

// Never destroyed, since it is needed while the process exits.
Job& Job::get() {
  static Job* const job = new Job;
  return *job;
}

Floats Job::rendezvous(const std::string& call, double number) {
  Note own{Note::Stance::Ready, number};
  call.copy(own.call.data(), own.call.size() - 1);
  const std::vector<Note> notes = attend(own, {});
  Floats numbers;
  for (const Note& note : notes) {
    require(note.call == notes[0].call,
            "every rank must make the same calls, but rank 0 is at {}, and rank {} at {}",
            notes[0].call.data(), numbers.size(), note.call.data());
    numbers.push_back(note.number);
  }
  return numbers;
}

void Job::refuse(const std::string& reason) {
  try {
    attend({Note::Stance::Refusing}, reason);
  } catch (const Error&) {
    // The caller has an error of its own to report.
  }
}

void Job::together(const std::string& call, const std::function<void()>& work) {
  before_rendezvous(true, work);
  rendezvous(call);
}

// Throws unless all are ready.
std::vector<Job::Note> Job::attend(const Note& own, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!ended_.empty()) throw Error(ended_);
  std::vector<Note> notes = communicator_.collect(own);
  const auto first = [&](Note::Stance stance) {
    return static_cast<int>(std::ranges::find(notes, stance, &Note::stance) - notes.begin());
  };
  if (const int rank = first(Note::Stance::Leaving); rank < size()) {
    ended_ = message("rank {} has left the job", rank);
    throw Error(ended_);
  }
  if (const int rank = first(Note::Stance::Refusing); rank < size()) {
    fail("rank {}: {}", rank, communicator_.broadcast(reason, rank));
  }
  return notes;
}

void Job::leave(bool failed) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) communicator_.abort("it is exiting while another thread trains");
  if (!ended_.empty()) return;
  ended_ = "the program has already finalised MPI";
  // Static, since a rendezvous that is given up may still write to it.
  static auto* const notes = new std::vector<Note>(size(), {Note::Stance::Leaving});
  const std::chrono::seconds limit = failed ? kTimeToReport : std::chrono::seconds::max();
  communicator_.all_gather_within(limit, notes->data(), sizeof(Note));
}

void Job::require_same(const std::string& call, const Settings& settings) {
  const std::lock_guard lock(mutex_);
  rendezvous(call);
  const std::string own = serialized(settings);
  const std::string first = communicator_.broadcast(own);
  together(call, [&] {
    if (own != first) compare(settings, rank(), first);
  });
}

int Job::own_cores() {
  struct Place {
    std::array<char, 256> host;
    cpu_set_t cores;
  };
  Place own{};
  gethostname(own.host.data(), own.host.size() - 1);
  sched_getaffinity(0, sizeof(own.cores), &own.cores);
  int sharers = 0;
  for (Place other : communicator_.collect(own)) {
    CPU_AND(&other.cores, &other.cores, &own.cores);
    sharers += other.host == own.host && CPU_COUNT(&other.cores) > 0;
  }
  return default_threads(std::max(1, sharers));
}

int rank() {
  return Job::get().rank();
}

int size() {
  return Job::get().size();
}

}  // namespace plait::distributed
