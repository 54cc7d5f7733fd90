/* The wavefront of sluice.c on oneTBB's flow graph, with the same arguments and output. */
#include <atomic>
#include <chrono>
#include <cstdio>
#include <deque>
#include <string>

#include <tbb/flow_graph.h>
#include <tbb/global_control.h>

namespace flow = tbb::flow;

namespace {
bool counting = true;
std::atomic<size_t> counted;
} // namespace

int main(int count, char **arguments) {
    if (count != 4) {
        (void)std::fprintf(stderr, "usage: %s SIDE THREADS RUNS\n", arguments[0]);
        return 2;
    }
    const size_t side = std::stoul(arguments[1]);
    const tbb::global_control threads(tbb::global_control::max_allowed_parallelism,
                                      std::stoul(arguments[2]));
    flow::graph graph;
    std::deque<flow::continue_node<flow::continue_msg>> tasks;
    for (size_t i = 0; i < side * side; i++) {
        tasks.emplace_back(graph, [](flow::continue_msg) {
            if (counting) {
                counted++;
            }
        });
        if (i >= side) {
            flow::make_edge(tasks[i - side], tasks[i]);
        }
        if (i % side > 0) {
            flow::make_edge(tasks[i - 1], tasks[i]);
        }
    }
    auto run = [&] {
        tasks[0].try_put({});
        graph.wait_for_all();
    };
    run();
    if (counted != side * side) {
        (void)std::fprintf(stderr, "%zu of %zu tasks ran\n", counted.load(), side * side);
        return 1;
    }
    counting = false;
    for (long runs = std::stol(arguments[3]); runs > 0; runs--) {
        auto start = std::chrono::steady_clock::now();
        run();
        const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
        std::printf("%lld\n", static_cast<long long>(elapsed.count()));
    }
}
