// Every rank launches a kernel, and the first prints the sum of their answers.
#include <mpi.h>

#include <cstdio>

extern "C" int answer();

int main() {
    int rank, sum;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int own = answer();
    MPI_Reduce(&own, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d\n", sum);
    return MPI_Finalize();
}
