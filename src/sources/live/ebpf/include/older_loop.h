/* `LOOP` and `REPEAT` for kernels that have no `bpf_loop`.
 *
 * Their verifier follows every turn of a loop, but checks a function that takes no pointers only once. So a
 * turn is such a function, which finds the loop's state in a map. A batch is another, which makes a fixed
 * number of turns, and the loop is a series of batches. Each CPU has its own state, since none of an object's
 * programs that loop can interrupt another. */
#pragma once

#define TURNS_PER_BATCH(most) ((most) > 1024 ? 128 : 32)

/* A map cannot hold a pointer that the verifier trusts, so it holds a copy of what each one points to. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and the names of fields.
#define HAS_ANY(...) (0 __VA_OPT__(+1))
#define EACH(action, type, ...) __VA_OPT__(ONE_OR_TWO(action, type, __VA_ARGS__))
#define ONE_OR_TWO(action, type, first, ...) action(type, first) __VA_OPT__(action(type, __VA_ARGS__))
#define DECLARE_COPY(type, field) __typeof_unqual__(*((type *)0)->field) field;
#define MAKE_COPY(type, field) loop->field = *state->field;
#define POINT_TO_COPY(type, field) state.field = &loop->field;
/* What is `const` cannot have changed. */
#define RETURN_COPY(type, field)                                                                             \
    if (__builtin_types_compatible_p(typeof(state->field), typeof(&loop->field))) {                          \
        *(typeof(&loop->field))state->field = loop->field;                                                   \
    }                                                                                                        \
    loop->state.field = state->field;

#define LOOP_BODY INLINE

#define LOOP(step, most, state_type, ...)                                                                    \
    struct step##_loop {                                                                                     \
        u64 index, times;                                                                                    \
        state_type state;                                                                                    \
        EACH(DECLARE_COPY, state_type, __VA_ARGS__)                                                          \
    };                                                                                                       \
    struct {                                                                                                 \
        MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);                                                         \
        MAP_NUMBER(max_entries, 1);                                                                          \
        MAP_TYPE(key, u32);                                                                                  \
        MAP_TYPE(value, u8[sizeof(struct step##_loop)]);                                                     \
    } step##_loops SEC(".maps");                                                                             \
    SEPARATE int step##_turn(void) {                                                                         \
        struct step##_loop *loop = only_entry(&step##_loops);                                                \
        if (!loop || loop->index >= loop->times) {                                                           \
            return 1;                                                                                        \
        }                                                                                                    \
        if (!HAS_ANY(__VA_ARGS__)) {                                                                         \
            return step(loop->index++, &loop->state) != 0;                                                   \
        }                                                                                                    \
        state_type state = loop->state;                                                                      \
        EACH(POINT_TO_COPY, state_type, __VA_ARGS__)                                                         \
        long is_done = step(loop->index++, &state);                                                          \
        loop->state = state;                                                                                 \
        return is_done != 0;                                                                                 \
    }                                                                                                        \
    SEPARATE int step##_batch(void) {                                                                        \
        _Pragma("unroll") for (int turn = 0; turn < TURNS_PER_BATCH(most); turn++) {                         \
            if (step##_turn()) {                                                                             \
                return 1;                                                                                    \
            }                                                                                                \
        }                                                                                                    \
        return 0;                                                                                            \
    }                                                                                                        \
    SEPARATE int step##_batches(void) {                                                                      \
        _Pragma("unroll") for (int first = 0; first < (most); first += TURNS_PER_BATCH(most)) {              \
            if (step##_batch()) {                                                                            \
                return 1;                                                                                    \
            }                                                                                                \
        }                                                                                                    \
        return 0;                                                                                            \
    }                                                                                                        \
    INLINE void step##_repeat(u64 times, state_type *state) {                                                \
        struct step##_loop *loop = only_entry(&step##_loops);                                                \
        if (!loop) {                                                                                         \
            return;                                                                                          \
        }                                                                                                    \
        loop->index = 0;                                                                                     \
        loop->times = times;                                                                                 \
        loop->state = *state;                                                                                \
        EACH(MAKE_COPY, state_type, __VA_ARGS__)                                                             \
        step##_batches();                                                                                    \
        EACH(RETURN_COPY, state_type, __VA_ARGS__)                                                           \
        *state = loop->state;                                                                                \
    }                                                                                                        \
    struct step##_loop
// NOLINTEND(bugprone-macro-parentheses)

#define REPEAT(step, times, state) step##_repeat(times, state)
