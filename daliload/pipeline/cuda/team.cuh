// What the kernels of translation.py call: pixels/team.py on a GPU, and the little of Python and NumPy that they use.
// A block of threads is one image's team. Its x runs along a row, and its y down the rows.
namespace team {

template <class T> struct Row {
    T *data;
    int size;
    template <class I> T &operator[](I place) const { return data[place]; }
    Row slice(int start) const { return {data + start, size - start}; }
    Row slice(int start, int end) const { return {data + start, end - start}; }
};

struct Planes {
    float *data;
    int shape[3], size;
    float &at(int c, int y, int x) const { return data[(c * shape[1] + y) * shape[2] + x]; }
};

template <class T> int len(Row<T> row) { return row.size; }
inline Row<float> flat(Planes planes) { return {planes.data, planes.size}; }
inline Row<float> channel(Planes planes, int c) { return {&planes.at(c, 0, 0), planes.shape[1] * planes.shape[2]}; }

// Loops

struct Turn {
    int at, step;
    int operator*() const { return at; }
    void operator++() { at += step; }
    bool operator!=(Turn end) const { return at < end.at; }
};

struct Range {
    int first, last, step;
    Turn begin() const { return {first, step}; }
    Turn end() const { return {last, step}; }
};

// A loop holds its range from before the first turn until after the last, so the team waits at both.
struct Shared : Range {
    Shared(Range own) : Range(own) { __syncthreads(); }
    ~Shared() { __syncthreads(); }
};

inline int member() { return threadIdx.y * blockDim.x + threadIdx.x; }
inline Range range(int first, int last, int step = 1) { return {first, last, step}; }
inline Range range(int last) { return range(0, last); }
inline Range columns(int first, int last) { return range(first + threadIdx.x, last, blockDim.x); }
inline Range columns(int last) { return columns(0, last); }
inline Shared rows(int first, int last) { return range(first + threadIdx.y, last, blockDim.y); }
inline Shared rows(int last) { return rows(0, last); }
inline Shared each(int last) { return range(member(), last, blockDim.x * blockDim.y); }

// Numbers

using ::ceil; using ::cos; using ::exp; using ::floor; using ::log; using ::rint; using ::sqrt;
template <class A> A abs(A a) { return a < 0 ? -a : a; }
template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a ? b : a; }
inline float divide(float a, float b) { return a / b; }
template <class A, class B> double divide(A a, B b) { return (double)a / b; }
template <class A, class B> auto floor_divide(A a, B b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <class A, class B> auto modulo(A a, B b) { return a - floor_divide(a, b) * b; }

// What the threads of a team do together

__shared__ long long gathered;

template <class Join> long long gather(long long own, Join join) {
    for (int first : each(1)) gathered = own;
    if (member()) join(&gathered, own);
    __syncthreads();
    return gathered;
}

inline long long team_max(long long own) { return gather(own, [](long long *all, long long one) { atomicMax(all, one); }); }
inline long long team_sum(long long own) {
    return gather(own, [](long long *all, long long one) { atomicAdd((unsigned long long *)all, (unsigned long long)one); });
}

inline void tally(Row<int> counts, int place) { atomicAdd(&counts[place], 1); }

// A step takes its arrays from the team's room, which the next step uses again.

__shared__ float *room, *unused, *room_end;

template <class T> Row<T> empty(int count) {
    static_assert(sizeof(T) == sizeof(float), "The room holds words of four bytes.");
    for (int first : each(1)) unused += count;
    if (unused > room_end) __trap();
    return {(T *)(unused - count), count};
}

inline void clear_room() { for (int first : each(1)) unused = room; }

void call_paired_kernel(long long number, Planes planes, Row<float> values, Planes partner);
inline void call_kernel(long long number, Planes planes, Row<float> values) {
    call_paired_kernel(number, planes, values, planes);
}

}
