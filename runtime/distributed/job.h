#pragma once

#include <exception>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "plait/attributes.h"
#include "runtime/distributed/communicator.h"

namespace plait::distributed {

/// What ranks have to agree about, each with its value, such as {"the optimizer", "Adam"}.
using Settings = std::vector<std::pair<std::string, std::string>>;

/// The ranks, and the rendezvous that keep them in step. All work that they share starts with a
/// rendezvous, and all rendezvous are one and the same collective. So a rank that has failed, is
/// making another call or is about to exit never leaves the others waiting: they get an error.
class Job {
 public:
  /// The first call starts MPI.
  static Job& get();

  Communicator& communicator() { return communicator_; }
  int rank() const { return communicator_.rank(); }
  int size() const { return communicator_.size(); }
  /// To be held from a rendezvous to the end of the collectives that follow it.
  std::recursive_mutex& mutex() { return mutex_; }

  /// Returns each rank's number. Throws on all of them, unless all have come for the same `call`,
  /// which is a phrase such as "step 3".
  Floats rendezvous(const std::string& call, double number = 0);
  /// Goes to the next rendezvous, whichever it is, and makes it throw on the other ranks.
  void refuse(const std::string& reason);

  /// Does work that involves no other rank, and then has a rendezvous with them. If it throws on
  /// one, it does on all.
  void together(const std::string& call, const std::function<void()>& work);

  /// Throws on all ranks if any has other settings than rank 0, and names the first of them.
  void require_same(const std::string& call, const Settings& settings);

  /// A collective: this rank's part of the cores that it shares with others.
  int own_cores();

 private:
  struct Note;

  Job();
  std::vector<Note> attend(const Note& own, const std::string& reason);
  void leave(bool failed);

  std::recursive_mutex mutex_;
  /// Once a rank has left, the error of every later rendezvous.
  std::string ended_;
  Communicator communicator_;
};

/// Returns the result of work that this rank does before a rendezvous. If the work throws, and
/// `is_shared`, the rendezvous throws on the other ranks.
template <class Work>
auto before_rendezvous(bool is_shared, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    if (is_shared) Job::get().refuse(error.what());
    throw;
  }
}

}  // namespace plait::distributed
