// Host LIBRARY: the virtual machine turns its own faults into exceptions, before and after a kernel's.
public class Host {
    static native int answer();

    static native void fault();

    static void dereferenceNull() {
        int[] nowhere = null;
        try {
            System.exit(2 | nowhere.length);
        } catch (NullPointerException expected) {
        }
    }

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        if (answer() != 42) System.exit(2);
        dereferenceNull();
        fault();
        dereferenceNull();
        System.out.println("ok");
    }
}
